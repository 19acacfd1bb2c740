"""Statistics for repeated measures. The tests hold each against R or a published example."""
