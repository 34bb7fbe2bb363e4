"""Pictures of parses. Figures are built without pyplot, so none is left open."""

from evgram.viz.plots import plot_parse, plot_sources, to_png

__all__ = ["plot_parse", "plot_sources", "to_png"]
