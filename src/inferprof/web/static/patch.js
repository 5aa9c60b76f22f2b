// Replaces a page's content and leaves its controls in place, with what is being typed in them.

const CONTROLS = ":is(input, select, textarea)[id]";

/** As `replaceChildren`, but what holds a control or a chart is updated, and not replaced. */
export function patch(parent, fresh) {
  const children = [...fresh.childNodes];
  const twins = children
    .map((child) => twinOf(child, parent))
    .map((twin, at, all) => (all.slice(at + 1).includes(twin) ? null : twin));
  for (const old of [...parent.childNodes]) if (!twins.includes(old)) old.remove();
  let next = parent.firstChild;
  children.forEach((child, at) => {
    if (!twins[at]) return parent.insertBefore(child, next);
    update(twins[at], child);
    next = twins[at].nextSibling;
  });
}

function twinOf(child, parent) {
  const find = (kind) => (child.matches?.(kind) ? child : child.querySelector?.(kind));
  const kept = find(CONTROLS) ?? find("plot-chart");
  const old = kept && document.getElementById(kept.id);
  return [...parent.children].find((each) => each.tagName === child.tagName && each.contains(old));
}

function update(old, fresh) {
  if (old.figure) return old.show(fresh.figure);
  const isBeingTyped = old.defaultValue !== undefined && old.value !== old.defaultValue;
  const { value, checked } = fresh;
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name) && name !== "style") old.removeAttribute(name);
  }
  for (const each of fresh.attributes) old.setAttribute(each.name, each.value);
  if (!old.matches(CONTROLS)) return patch(old, fresh);
  if (old.type === "checkbox") return (old.checked = checked);
  if (old.matches("select, textarea")) old.replaceChildren(...fresh.childNodes);
  if (!isBeingTyped && old.value !== value) old.value = value;
}

/** Remembers how far each table is scrolled sideways. The result puts its successor there. */
export function sidewaysScroll(main) {
  const name = (each) => each.closest("section")?.ariaLabel;
  const tables = () => [...main.querySelectorAll(".scroller")];
  const before = new Map(tables().map((each) => [name(each), each.scrollLeft]));
  return () => tables().forEach((each) => (each.scrollLeft = before.get(name(each)) ?? 0));
}
