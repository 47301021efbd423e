// The page for one run.

import { connectClasses } from "./classes.js";
import { connectCurve } from "./curve.js";
import { byId } from "./dom.js";
import { connectFilters } from "./filters.js";
import { connectImages } from "./images.js";
import { connectMatrix } from "./matrix.js";
import { connectSlider } from "./slider.js";
import { start, state, watch } from "./state.js";
import { connectViewer } from "./viewer.js";

// The small print folds away where it would fill the first screen.
const narrow = matchMedia("screen and (max-width: 62rem)");
const fold = () => byId("details").toggleAttribute("open", Boolean(state.printing) || !narrow.matches);
narrow.addEventListener("change", fold);
watch(["printing"], fold);

connectSlider();
connectMatrix();
connectClasses();
connectCurve();
connectFilters();
connectImages();
connectViewer();
start();
