import "./charts.js";
import "./controls.js";
import "./downloads.js";
import "./fleet.js";
import "./freshness.js";
import "./inbox.js";
import "./palette.js";
import "./tour.js";
import { loadDeferred } from "./updates.js";

loadDeferred();
