// The page for one run.

import { connectClasses } from "./classes.js";
import { connectCurve } from "./curve.js";
import { byId } from "./dom.js";
import { connectFilters } from "./filters.js";
import { connectImages } from "./images.js";
import { connectMatrix } from "./matrix.js";
import { isAwayFromImages } from "./scene.js";
import { connectSlider } from "./slider.js";
import { start } from "./state.js";
import { connectViewer } from "./viewer.js";

byId("away").hidden = !isAwayFromImages;
connectSlider();
connectMatrix();
connectClasses();
connectCurve();
connectFilters();
connectImages();
connectViewer();
start();
document.body.classList.add("ready");
