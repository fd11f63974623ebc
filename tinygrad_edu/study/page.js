"use strict";
const all = (selector) => [...document.querySelectorAll(selector)];
const frames = all("section"), boxes = all(".box"), edges = all(".edge");
const [previous, next, turn] = all("button"), [slider] = all("input"), [counter] = all("output");
const ops = (frames.length - 2) / 2; // the start, each op forward, each op backward, the end
let shown = 0;

function show(wanted) {
  shown = Math.max(0, Math.min(frames.length - 1, wanted));
  const { phase, box: current } = frames[shown].dataset;
  const backward = shown > ops;

  // What is known by now: the values computed so far, and each gradient's latest total.
  const waiting = new Set(frames.slice(shown + 1, ops + 1).map((frame) => frame.dataset.box));
  const totals = frames.slice(0, shown + 1).map((frame) => JSON.parse(frame.dataset.gradients));
  const gradients = Object.assign({}, ...totals);

  const feeding = new Set();
  for (const edge of edges) {
    const { source, target } = edge.dataset;
    const lit = target === current && (!backward || source in totals[shown]);
    edge.classList.toggle("lit", lit);
    edge.classList.toggle("waiting", waiting.has(target));
    if (lit) feeding.add(source);
  }
  boxes.forEach((box, n) => {
    box.classList.toggle("current", `${n}` === current);
    box.classList.toggle("feeding", feeding.has(`${n}`));
    box.classList.toggle("waiting", waiting.has(`${n}`));
    const line = box.querySelector(".grad");
    if (line) line.textContent = gradients[n] ?? "";
  });

  frames.forEach((frame, n) => (frame.hidden = n !== shown));
  document.body.classList.toggle("backward", backward);
  counter.textContent = current ? `${phase} ${backward ? shown - ops : shown} of ${ops}` : phase;
  slider.value = shown;
  previous.setAttribute("aria-disabled", shown === 0);
  next.setAttribute("aria-disabled", shown === frames.length - 1);
  centre(boxes[current || 0]);
}

// scrollIntoView would also scroll a notebook that holds this page.
function centre(box) {
  const [figure] = all("figure");
  const inner = box.getBoundingClientRect(), outer = figure.getBoundingClientRect();
  figure.scrollBy(
    (inner.left + inner.right - outer.left - outer.right) / 2,
    (inner.top + inner.bottom - outer.top - outer.bottom) / 2,
  );
}

previous.onclick = () => show(shown - 1);
next.onclick = () => show(shown + 1);
turn.onclick = () => show(ops + 1);
slider.max = frames.length - 1;
slider.oninput = () => show(Number(slider.value));
boxes.forEach((box, n) => {
  const [forward, backward] = frames.filter((frame) => frame.dataset.box === `${n}`);
  if (forward) box.onclick = () => show(frames.indexOf(shown > ops ? backward : forward));
});
document.onkeydown = (event) => {
  const moves = { ArrowLeft: shown - 1, ArrowRight: shown + 1, Home: 0, End: frames.length };
  if (event.key in moves && !(event.altKey || event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    show(moves[event.key]);
  }
};
show(0);
