"""What our interactive maps share: a page that falls back on a still picture."""

import base64
import io
from collections.abc import Mapping
from typing import Any

from matplotlib.colors import to_hex
from matplotlib.figure import Figure

OFFLINE = (
    "This is a still picture. The interactive map needs JavaScript, and the library Leaflet, "
    "which it loads from the web."
)
_PARTS = """<div id="legend" style="position:fixed;z-index:1000;left:10px;bottom:50px;padding:6px;
background:white;font:12px sans-serif">{legend}</div>
<div id="still" style="position:fixed;z-index:2000;inset:0;overflow:auto;background:white">
<p>{offline}</p><img style="max-width:100%" alt="The map" src="data:image/jpeg;base64,{still}">
</div>"""
# It runs last, and so only if all of the map was drawn.
_HIDE = "{% macro script(this, kwargs) %}document.getElementById('still').remove();{% endmacro %}"


def base_map(where: Any, tiles: bool) -> Any:
    """A `folium.Map` at a latitude and a longitude."""
    import folium

    page = folium.Map([*where], zoom_start=18, max_zoom=22, tiles=None, control_scale=True)
    if tiles:  # their server refuses a request with no Referer
        folium.TileLayer("OpenStreetMap", referrer_policy="origin").add_to(page)
    return page


def with_still(page: Any, key: Mapping[str, Any], figure: Figure) -> Any:
    """Finish a map with its legend, and with a figure that shows until the map is drawn."""
    import folium

    for kind in "default_js", "default_css":  # folium would also load four unused libraries
        setattr(page, kind, [link for link in getattr(page, kind) if "leaflet@" in link[1]])
    mark = (
        '<div><span style="background:{};border:1px solid grey;padding:0 7px"></span>&nbsp;{}</div>'
    )
    legend = "".join(mark.format(to_hex(colour), as_text(name)) for name, colour in key.items())
    figure.savefig(file := io.BytesIO(), format="jpeg")
    parts = _PARTS.format(
        legend=legend, still=base64.b64encode(file.getvalue()).decode(), offline=OFFLINE
    )
    page.get_root().html.add_child(folium.Element(parts))
    page.get_root().add_child(shown := folium.MacroElement())
    shown._template = folium.template.Template(_HIDE)
    return page


def as_text(text: str) -> str:
    """Safe in HTML, and in the templates and the JavaScript that folium puts around it."""
    return "".join(x if x.isalnum() or x in " .,:/" else f"&#{ord(x)};" for x in text)
