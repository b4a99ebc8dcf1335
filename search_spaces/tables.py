"""All three papers: their sixteen tables, and the audits beside them."""

from search_spaces import aider, maconv, mtfm

paper = [*mtfm.paper, *maconv.paper, *aider.paper]
tables = [*mtfm.tables, *maconv.tables, *aider.tables]
