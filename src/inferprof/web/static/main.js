// Shows whatever the URL says, and keeps links within the page.

import { currentPage, go, hereWithEvent, parameters, to } from "./address.js";
import { get } from "./api.js";
import { loadPlotly } from "./chart.js";
import { closeDetails, details } from "./details.js";
import { button, el, fill, problem, row } from "./dom.js";
import { label } from "./format.js";

// Each page, and what the capture must hold for it to show anything.
const PAGES = {
  overview: null,
  requests: "requests",
  steps: "steps",
  timeline: null,
  operators: "kernels",
  compare: "baseline",
  planner: null,
  tokens: null,
};

const [nav, main, aside] = ["nav", "main", "aside"].map((tag) => document.querySelector(tag));
const capture = await get("capture");
const viewAddress = () => hereWithEvent(null);
let shown = null;
let newest = 0;

function showNavigation() {
  const link = ([page, needs]) =>
    el(
      needs && !capture[needs] ? "a.vacant" : "a",
      { href: to(page), id: `to-${page}`, "aria-current": page === currentPage() && "page" },
      label(page),
    );
  fill(nav, Object.entries(PAGES).map(link));
  document.title = `${label(currentPage())} · ${capture.title} · inferprof`;
}

async function view() {
  try {
    const { default: render } = await import(`./views/${currentPage()}.js`);
    return await render(parameters(), capture);
  } catch (error) {
    return el("section.card", problem(error), row(button("Reset this page", location.pathname)));
  }
}

// What a page is about. When that changes, it is read from the top.
const subject = (url) => [url.pathname, url.searchParams.get("id"), url.searchParams.get("step")];

async function show() {
  const turn = ++newest;
  const address = viewAddress();
  const event = parameters().get("event");
  main.ariaBusy = true;
  const [content, panel] = await Promise.all([
    address !== shown && view(),
    event && details(event),
  ]);
  if (turn !== newest) return;
  aside.hidden = !panel;
  fill(aside, panel);
  if (content) replaceView(content, address);
  markOpenRow(panel);
  main.ariaBusy = false;
  dispatchEvent(new Event("shown"));
}

/** The keyboard goes from a row to its details, and back when they close. */
function markOpenRow(isOpen) {
  if (!isOpen) main.querySelector(".row-link.open")?.focus();
  else if (document.activeElement.matches(".row-link")) aside.focus();
  for (const link of main.querySelectorAll(".row-link")) {
    link.classList.toggle("open", link.href === location.href);
  }
}

function replaceView(content, address) {
  const [before, after] = [shown ?? address, address].map((each) =>
    subject(new URL(each, location)),
  );
  const stays = String(before) === String(after);
  const [focused, top] = [document.activeElement, scrollY];
  showNavigation();
  fill(main, content);
  shown = address;
  scrollTo(0, stays ? top : 0);
  const successor = document.getElementById(focused.id) ?? (stays ? null : main);
  successor?.focus({ preventScroll: true });
  if (successor?.type === "text") successor.select();
}

function followLink(event) {
  const link = event.target.closest("a[href]:not([download])");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(link.getAttribute("href"));
}

function redraw() {
  shown = null;
  show();
}

const darkSystem = matchMedia("(prefers-color-scheme: dark)");
const root = document.documentElement;

function switchTheme() {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : darkSystem.matches;
  localStorage.theme = root.dataset.theme = isDark ? "light" : "dark";
  redraw();
}

if (localStorage.theme) root.dataset.theme = localStorage.theme;
document.getElementById("capture").textContent = capture.title;
document.getElementById("theme").addEventListener("click", switchTheme);
darkSystem.addEventListener("change", redraw);
addEventListener("click", followLink);
addEventListener("keydown", (event) => event.key === "Escape" && closeDetails());
addEventListener("navigated", show);
addEventListener("popstate", show);
addEventListener("amended", () => (shown = viewAddress()));
showNavigation();
// Plotly takes a second or two to load, which is best spent while the first page is being read.
show().then(() => setTimeout(loadPlotly, 100));
