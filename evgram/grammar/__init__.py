"""Evidential grammars: their rules, parse graphs, propagation and search.

Read `symbols` and `rules` for what a grammar is, `problem` and `energy` for its costs, `search` for
how a parse is found, and `propagation` for its beliefs.
"""

from evgram.grammar.attributes import Attribute
from evgram.grammar.parse_graph import Node, ParseGraph
from evgram.grammar.problem import Problem
from evgram.grammar.rules import Grammar, Rule, Weights
from evgram.grammar.search import Annealing, search
from evgram.grammar.terminals import Terminals

__all__ = [
    "Annealing",
    "Attribute",
    "Grammar",
    "Node",
    "ParseGraph",
    "Problem",
    "Rule",
    "Terminals",
    "Weights",
    "search",
]
