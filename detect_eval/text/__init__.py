"""Results in words and tables: for the terminal, a notebook, a paper or a spreadsheet."""
