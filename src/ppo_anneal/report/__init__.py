"""The report: its sentences, tables, charts and pages."""
