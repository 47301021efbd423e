"""Write tables as LaTeX, Markdown, HTML and CSV, keeping users' text as text. Nothing here knows of a result."""
