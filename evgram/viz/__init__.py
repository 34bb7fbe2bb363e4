"""Pictures of evidence, maps and parses. Figures are built without pyplot, so none is left open."""

from evgram.viz.beliefs import plot_batch, plot_masses, plot_network, plot_subsets
from evgram.viz.charts import plot_bands, plot_bars, plot_intervals, plot_lines
from evgram.viz.explanation import plot_explanation
from evgram.viz.grammar import plot_and_or, plot_parse_graph, plot_parse_tree
from evgram.viz.maps import plot_changes, plot_map, plot_plan, plot_projection, web_map
from evgram.viz.picture import Picture
from evgram.viz.plots import plot_images, plot_parse, plot_sources
from evgram.viz.stacks import plot_stacks

__all__ = [
    "Picture",
    "plot_and_or",
    "plot_bands",
    "plot_bars",
    "plot_batch",
    "plot_changes",
    "plot_explanation",
    "plot_images",
    "plot_intervals",
    "plot_lines",
    "plot_map",
    "plot_masses",
    "plot_network",
    "plot_parse",
    "plot_parse_graph",
    "plot_parse_tree",
    "plot_plan",
    "plot_projection",
    "plot_sources",
    "plot_stacks",
    "plot_subsets",
    "web_map",
]
