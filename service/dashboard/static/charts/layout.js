// What every chart looks like. Text and hover labels take their colours from figures.css.

import { GREY, faded } from "./colours.js";

export const CONFIG = { displayModeBar: false, showTips: false, doubleClick: false };

const FONT = { family: getComputedStyle(document.body).fontFamily, size: 11, color: GREY };
const AXIS = { gridcolor: faded(GREY, 0.16), zeroline: false, fixedrange: true, nticks: 6 };
// On a touch screen, a drag has to scroll the page.
const CAN_DRAG = matchMedia("(pointer: fine)").matches;

export function layoutOf({ x = {}, y = {}, layout = {} }, { zoomable, logarithmic }) {
  const titled = (axis) => ({ ...axis, title: { text: axis.title, standoff: 6, font: FONT } });
  const crosshair = { spikecolor: GREY, spikethickness: -1, spikedash: "dot" };
  const scale = logarithmic ? { type: "log", rangemode: "normal", nticks: 4 } : { type: "linear" };
  return {
    font: FONT,
    paper_bgcolor: "rgba(0, 0, 0, 0)",
    plot_bgcolor: "rgba(0, 0, 0, 0)",
    margin: { l: y.title ? 64 : 58, r: 22, t: 6, b: x.title ? 42 : 26, pad: 4 },
    showlegend: false,
    hovermode: "x unified",
    hoverlabel: { font: FONT, namelength: -1 },
    dragmode: zoomable && CAN_DRAG ? "zoom" : false,
    xaxis: { ...AXIS, ...crosshair, fixedrange: !zoomable, ...titled(x) },
    yaxis: { ...AXIS, automargin: "left", ...titled(y), ...scale },
    ...layout,
  };
}
