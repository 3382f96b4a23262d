"use strict";
// Putting text and numbers into the document.

const byId = (id) => document.getElementById(id);
const counted = (count, noun) => `${number(count, 9)} ${noun}${count === 1 ? "" : "s"}`;
const clipped = (text, most) => text.length > most ? `${text.slice(0, most)}…` : text;

/** The only way in which text enters the document. Strings become text nodes, never markup. */
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

function button(className, onclick, ...children) {
  return Object.assign(element("button", className, ...children), { onclick });
}

const numberFormats = {};

function number(value, digits = 6) {
  const notation = value === 0 || (value >= 1e-4 && value < 1e12) ? "standard" : "scientific";
  numberFormats[notation + digits] ??=
    new Intl.NumberFormat("en-US", { maximumSignificantDigits: digits, notation });
  return numberFormats[notation + digits].format(value);
}
