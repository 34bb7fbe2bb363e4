"""Pictures of parses. Figures are built without pyplot, so none is left open."""

from evgram.viz.plots import Picture, plot_parse, plot_sources

__all__ = ["Picture", "plot_parse", "plot_sources"]
