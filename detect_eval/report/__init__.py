"""Results for people: the summary, tables, the report page and the output folder."""
