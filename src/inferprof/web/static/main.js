// Shows whatever the URL says, and keeps links within the page.

import { currentPage, go, hereWithEvent, parameters, rebased, to } from "./address.js";
import { get } from "./api.js";
import { loadPlotly } from "./chart.js";
import { closeDetails, details } from "./details.js";
import { button, el, empty, fill, problem, row } from "./dom.js";
import { holdDownload } from "./download.js";
import { label } from "./format.js";
import { findingCard } from "./parts/evidence.js";
import { patch, sidewaysScroll } from "./patch.js";

// Each page of a capture, and what that must hold for the page to show anything.
const CAPTURE_PAGES = {
  overview: "open",
  model: "kernels",
  requests: "requests",
  steps: "steps",
  ranks: "kernels",
  timeline: "open",
  operators: "kernels",
  compare: "baseline",
};
const TOOLS = ["predict", "planner", "tokens"];
const LONGEST_WAIT_FOR_PLOTLY_MS = 750;
const LONGEST_CLICK_MS = 1500;

const [nav, main, aside] = ["nav", "main", "aside"].map((tag) => document.querySelector(tag));
// Nothing answers a click while Plotly starts, so the first page waits for it, but not for a slow
// connection. If it fails to load, each chart says so in its place.
const plotlyStarted = Promise.race([
  loadPlotly().catch(() => {}),
  new Promise((done) => setTimeout(done, LONGEST_WAIT_FOR_PLOTLY_MS)),
]);
const capture = await get("capture");
const viewAddress = () => hereWithEvent(null);
let shown = null;
let drawnAt = null; // Zooming changes what is shown, but not the links that were drawn.
let outdated = false;
let newest = 0;
let clickEnded = null;

function showNavigation() {
  const link = (page, needs = CAPTURE_PAGES[page]) =>
    el(
      needs && !capture[needs] ? "a.vacant" : "a",
      { href: to(page), id: `to-${page}`, "aria-current": page === currentPage() && "page" },
      label(page),
    );
  const pages = [capture.live && "live", capture.open && Object.keys(CAPTURE_PAGES), TOOLS];
  fill(
    nav,
    pages.flat().map((page) => page && link(page)),
  );
  const current = nav.querySelector("[aria-current]");
  nav.scrollLeft = current ? current.offsetLeft - nav.offsetLeft - nav.clientWidth / 3 : 0;
  document.title = [label(currentPage()), capture.title, "inferprof"].filter(Boolean).join(" · ");
}

async function view() {
  if (currentPage() in CAPTURE_PAGES && !capture.open) {
    return empty("No capture is open", el("code", "inferprof ui PATH"));
  }
  try {
    const finding = await findingCard(capture);
    const { default: render } = await import(`./views/${currentPage()}.js`);
    return [finding, await render(parameters(), capture)];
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
  markBusy(true);
  const [content, panel] = await Promise.all([
    (outdated || address !== shown) && view(),
    event && details(event),
    plotlyStarted,
  ]);
  await clickEnded;
  if (turn !== newest) return;
  aside.hidden = !panel;
  fill(aside, panel);
  if (content) replaceView(content, address);
  markOpenRow(panel);
  markBusy(false);
  dispatchEvent(new Event("shown"));
}

function markBusy(isBusy) {
  main.ariaBusy = document.body.classList.toggle("busy", isBusy);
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
  const [focused, top, scrollBack] = [document.activeElement, scrollY, sidewaysScroll(main)];
  showNavigation();
  if (before[0] !== after[0]) main.replaceChildren();
  patch(main, el("main", content));
  [shown, drawnAt, outdated] = [address, address, false];
  scrollTo(0, stays ? top : 0);
  if (stays) scrollBack();
  if (focused.isConnected && focused !== document.body) return;
  const successor = (focused.id && document.getElementById(focused.id)) || (stays ? null : main);
  successor?.focus({ preventScroll: true });
}

/** A press commits the field that was typed in, and redrawing now would lose the click. */
function beginClick({ target }) {
  if (target.closest("select")) return; // Its list takes the release.
  clickEnded = new Promise((done) => {
    addEventListener("pointerup", () => setTimeout(done), { once: true, capture: true });
    setTimeout(done, LONGEST_CLICK_MS);
  });
}

function followLink(event) {
  const link = event.target.closest("a[href^='/']");
  if (!link) return;
  link.dataset.drawn ??= link.getAttribute("href"); // An earlier click may have changed `href`.
  const href = rebased(link.dataset.drawn, drawnAt ?? viewAddress());
  const opensElsewhere = event.type !== "click" || event.ctrlKey || event.metaKey || event.shiftKey;
  if (opensElsewhere || link.hasAttribute("download")) return void (link.href = href);
  event.preventDefault();
  go(href);
}

function redraw() {
  outdated = true;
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
addEventListener("pointerdown", beginClick, { capture: true });
for (const kind of ["click", "auxclick", "contextmenu"]) {
  addEventListener(kind, holdDownload);
  addEventListener(kind, followLink);
}
addEventListener("keydown", (event) => event.key === "Escape" && closeDetails());
addEventListener("navigated", show);
addEventListener("popstate", show);
addEventListener("outdated", redraw);
addEventListener("amended", () => (shown = viewAddress()));
showNavigation();
show();
