"""Samples, histograms and the tallies that they are counted into."""
