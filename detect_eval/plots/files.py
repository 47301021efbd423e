from detect_eval.plots.catalogue import figure_files as figure_files
from detect_eval.plots.fonts import font_notes as font_notes
