// The page for one run.

import { connectClasses } from "./classes.js";
import { connectCurve } from "./curve.js";
import { connectFilters } from "./filters.js";
import { connectLabelMistakes, connectWorstImages } from "./images.js";
import { connectMarks } from "./marks.js";
import { connectMatrix } from "./matrix.js";
import { connectSlider, current } from "./slider.js";
import { start } from "./state.js";
import { connectViewer } from "./viewer.js";

connectMarks();
connectSlider();
connectMatrix();
connectClasses();
connectCurve();
connectFilters();
connectWorstImages();
connectLabelMistakes();
connectViewer(() => [current().outcomes]);
start();
