"""Evidential grammars: their rules, parse graphs, propagation and search."""

from evgram.grammar.parse_graph import ParseGraph, Problem
from evgram.grammar.rules import Grammar, Rule, Weights
from evgram.grammar.search import Annealing, search

__all__ = ["Annealing", "Grammar", "ParseGraph", "Problem", "Rule", "Weights", "search"]
