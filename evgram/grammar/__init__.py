"""Evidential grammars: their rules, parse graphs, propagation and search."""

from evgram.grammar.annealing import Annealing
from evgram.grammar.parse_graph import Beliefs, ParseGraph, Problem
from evgram.grammar.rules import Grammar, Rule, Weights
from evgram.grammar.search import search

__all__ = ["Annealing", "Beliefs", "Grammar", "ParseGraph", "Problem", "Rule", "Weights", "search"]
