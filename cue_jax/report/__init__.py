"""Results for people: verdicts, tables, plots and pages."""
