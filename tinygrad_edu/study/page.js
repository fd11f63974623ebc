"use strict";
const one = (selector) => document.querySelector(selector);
const data = JSON.parse(one("#data").textContent);
const { ops, views, problems } = data;
const [figure, main, aside, list, slider] = ["figure", "main", "aside", "select", "input"].map(one);

// The frames are the start, each op forward, each op backward, and the end.
const END = 2 * ops.length + 1;
const forwardFrame = (op) => op + 1;
const backwardFrame = (op) => END - 1 - op;
const frameOf = (problem) => (problem.forward ? forwardFrame : backwardFrame)(problem.op);
const opAt = (frame) => (frame > ops.length ? END - 1 - frame : frame - 1); // -1 at either end

let shown = 0;
let drawn = null; // the view in the figure
let zoom = null; // null while it is chosen to suit the window

// Text is only ever added as text, so a name cannot become markup.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter(Boolean));
  return element;
}

// Go to a frame. `depth` stops at a view further out than the one that has the op's own box.
function show(frame, depth = Infinity) {
  shown = Math.max(0, Math.min(END, frame));
  const op = opAt(shown), backward = shown > ops.length;
  const phase = backward ? `Backward ${shown - ops.length}` : `Forward ${shown}`;
  one("output").textContent = op >= 0 ? `${phase} of ${ops.length}` : backward ? "Done" : "Start";
  document.body.classList.toggle("backward", backward);
  slider.value = list.value = shown;
  const entry = list.selectedOptions[0].getBoundingClientRect();
  list.scrollTop += entry.top - list.getBoundingClientRect().top - list.clientHeight / 3;
  one("#previous").setAttribute("aria-disabled", shown === 0);
  one("#next").setAttribute("aria-disabled", shown === END);
  showGraph(op, backward, depth);
  main.replaceChildren(...details(op, backward).flat().filter(Boolean));
  main.scrollTop = 0;
  showCode(ops[op]);
}

// The graph

const holds = (member, op) => member.ops[0] <= op && op < member.ops[1];

function showGraph(op, backward, depth) {
  const trail = [{ view: views[0], name: "whole graph" }];
  for (let box; trail.length <= depth; ) {
    box = trail.at(-1).view.boxes.find((box) => box.members.some((member) => holds(member, op)));
    if (!box?.inside) break;
    trail.push({ view: views[box.inside], name: box.members.find((x) => holds(x, op)).name });
  }
  const crumbs = trail.map(({ name }, n) => make("button", { onclick: () => show(shown, n) }, name));
  one("#trail").replaceChildren(...(trail.length > 1 ? crumbs : []));
  one("#trail").scrollLeft = one("#trail").scrollWidth;

  const { view } = trail.at(-1);
  if (view !== drawn) figure.innerHTML = (drawn = view).svg;
  const current = view.boxes.findIndex((box) => box.members.some((member) => holds(member, op)));
  const inputs = ops[op]?.inputs ?? [];
  const receivers = ops[op]?.rules.map((rule) => rule.to);
  const members = membersToShow(view.boxes, view.boxes[current], op);

  const isWaiting = (n) => !backward && members[n].made > op && n !== current;
  const feeding = new Set();
  for (const edge of figure.querySelectorAll(".edge")) {
    const source = Number(edge.dataset.source), target = Number(edge.dataset.target);
    const ids = backward ? receivers : inputs;
    const isUsed = view.boxes[target].inside || view.boxes[source].inside || ids?.includes(members[source].id);
    const lit = target === current && Boolean(isUsed);
    edge.classList.toggle("lit", lit);
    edge.classList.toggle("waiting", shown > 0 && isWaiting(target));
    if (lit || (target === current && inputs.includes(members[source].id))) feeding.add(source);
  }
  figure.querySelectorAll(".box").forEach((element, n) => {
    const member = members[n];
    element.classList.toggle("current", n === current);
    element.classList.toggle("feeding", feeding.has(n));
    element.classList.toggle("waiting", shown > 0 && isWaiting(n));
    // What is known by now: the values computed so far, and each gradient's latest total.
    const grad = backward ? member.totals.findLast(([at]) => at >= op)?.[1] : "";
    const lines = { ...member.lines, grad, ...(isWaiting(n) && { value: "" }) };
    if (!element.querySelector(".value")) {
      lines.grad ||= lines.value; // a narrow box has one line for both
      element.querySelector(".grad").classList.toggle("early", !grad);
    }
    for (const [role, line] of Object.entries(lines)) {
      const text = element.querySelector(`.${role}`);
      if (text) text.textContent = line ?? "";
    }
    element.onclick = () => visit(view.boxes[n], member, trail.length);
  });
  resize();
}

// A box in a loop stands for a value on each pass. Show the ones from the current pass.
function membersToShow(boxes, current, op) {
  if (op < 0) return boxes.map(({ members }) => members[0]);
  const turn = current.members.findIndex((member) => holds(member, op));
  const distance = (member) => Math.abs(member.ops[0] - op);
  const made = boxes.map(
    ({ members }) =>
      members.find((member) => holds(member, op)) ??
      (members.length === current.members.length
        ? members[turn]
        : members.reduce((a, b) => (distance(b) < distance(a) ? b : a))),
  );
  // A box that holds no op shows the input that the other boxes are using.
  const used = new Set(made.flatMap((member) => ops.slice(...member.ops).flatMap((x) => x.inputs)));
  return made.map((member, n) => {
    const isInput = member.ops[0] === member.ops[1];
    return (isInput && boxes[n].members.find(({ id }) => used.has(id))) || member;
  });
}

function visit(box, member, depth) {
  const backward = shown > ops.length;
  if (box.inside) {
    const [first, stop] = member.ops;
    if (holds(member, opAt(shown))) show(shown, depth);
    else show(backward ? backwardFrame(stop - 1) : forwardFrame(first), depth);
  } else if (member.made >= 0) {
    show((backward ? backwardFrame : forwardFrame)(member.made));
  } else if (member.source !== undefined) {
    showSource(member);
  }
}

// Go to the op that completes a weight's gradient, and to the part of it that is about the weight.
function showSource({ id, source }) {
  show(backwardFrame(source));
  const section = main.querySelector(`[data-sum="${id}"]`) ?? main.querySelector(`[data-to="${id}"]`);
  if (section !== main.querySelector("section")) main.scrollTop = section.offsetTop - main.offsetTop;
}

const around = (elements) => {
  const boxes = [...elements].map((element) => element.getBoundingClientRect());
  const [left, top] = ["left", "top"].map((side) => Math.min(...boxes.map((box) => box[side])));
  const [right, bottom] = ["right", "bottom"].map((side) => Math.max(...boxes.map((box) => box[side])));
  return { left, top, width: right - left, height: bottom - top };
};

// Scale the picture, and keep the current box and its inputs in view. Returns the scale.
function resize(least = 1) {
  const svg = figure.querySelector("svg"), whole = svg.viewBox.baseVal;
  const top = parseFloat(getComputedStyle(figure).paddingTop);
  const room = { width: figure.offsetWidth - 4, height: figure.offsetHeight - top - 4 };
  const fitting = (size) => Math.min(room.width / size.width, room.height / size.height);
  const scaleTo = (scale) => {
    svg.style.width = `${whole.width * scale}px`;
    svg.style.height = `${whole.height * scale}px`;
    return scale;
  };
  const nearly = fitting(whole) > 0.8 ? 0 : least; // shrink a little, if that shows all of it
  let scale = scaleTo(zoom ?? Math.max(nearly, Math.min(fitting(whole), 1.5)));
  const lit = figure.querySelectorAll(".current, .feeding");
  if (!lit.length) return scale;
  if (zoom === null && fitting(around(lit)) < 1) {
    scale = scaleTo(Math.max(0.7, 0.96 * scale * fitting(around(lit))));
  }
  // scrollIntoView would also scroll a notebook that holds this page.
  const focus = around(fitting(around(lit)) >= 1 ? lit : figure.querySelectorAll(".current"));
  const frame = figure.getBoundingClientRect();
  figure.scrollBy(
    focus.left + focus.width / 2 - (frame.left + figure.clientWidth / 2),
    focus.top + focus.height / 2 - (frame.top + (top + figure.clientHeight) / 2),
  );
  return scale;
}

function setZoom(scale) {
  zoom = scale && Math.max(0.1, Math.min(4, scale));
  one("#fit").textContent = zoom ? "Reset" : "Fit";
  resize();
}

// The numbers

function details(n, backward) {
  const op = ops[n];
  if (!op && backward) {
    const [summary, ...findings] = data.verdict;
    return [
      make("h2", {}, "The gradients of the leaves"),
      make("p", { className: problems.length ? "problem" : "" }, summary),
      make("ul", {}, findings.map((text) => make("li", {}, text))),
      make("div", { className: "cards" }, data.leaves.map(card)),
    ];
  }
  if (!op) {
    const welcome = one("#welcome").content.cloneNode(true);
    welcome.querySelector("code").textContent = data.result;
    const given = make("div", { className: "cards" }, data.given.map(card));
    return [welcome, make("h3", {}, "What the forward pass is given"), given];
  }
  const here = problems.filter((problem) => problem.op === n && (backward || problem.forward));
  const head = [
    make("h2", { className: "formula" }, op.title, op.where && make("small", {}, `in ${op.where}`)),
    here.map((problem) => make("p", { className: "problem" }, problem.text)),
  ];
  if (!backward) return [...head, worked(op.worked), cards(op.cards)];
  const shared = [...new Set(op.rules.map((rule) => rule.to))].filter((id) => id in data.sums);
  return [...head, op.rules.map(ruleSection), shared.map((id) => sumSection(id, n))];
}

function ruleSection(rule) {
  const notes = rule.notes.map((note) => make("p", {}, note));
  const title = make("h3", { className: "formula" }, rule.text);
  const section = make("section", {}, title, notes, worked(rule.worked), cards(rule.cards));
  section.dataset.to = rule.to;
  return section;
}

function sumSection(id, current) {
  const { title, element, terms, total, card: whole } = data.sums[id];
  const buttons = terms.flatMap(([op, name, value], n) => {
    const className = op === current ? "now" : op < current ? "later" : "";
    const onclick = () => show(backwardFrame(op));
    const button = make("button", { className, onclick }, value, make("small", {}, `from ${name}`));
    return [make("span", {}, n ? "+" : "="), button];
  });
  const isComplete = terms.at(-1)[0] === current;
  const sum = [make("b", {}, `${element} = ${total}`), ...buttons];
  const section = make(
    "section",
    {},
    make("h3", {}, title),
    !isComplete && make("p", {}, "The dashed terms come at later steps."),
    make("div", { className: "terms" }, sum),
    isComplete && cards([whole]),
  );
  section.dataset.sum = id;
  return section;
}

// A long line breaks only before a term.
function worked(forms) {
  const terms = (form) => form.split(/(?= [+-] )/).map((text) => make("span", {}, text));
  const line = (form, n) => make("div", {}, terms(n ? `= ${form}` : form));
  return make("div", { className: "worked" }, forms.map(line));
}

function cards(all) {
  const isPassedOn = all.length === 2 && all[0].array === all[1].array;
  const row = make("div", { className: "cards" }, all.slice(isPassedOn).map(card));
  row.lastChild.classList.add("outcome");
  return row;
}

function colour(shade, strength) {
  // What is not finite is red only if the pass went wrong: a mask of -inf is no problem.
  if (shade === "!") return `rgb(${problems.length ? "208 0 0" : "90 90 90"} / ${strength})`;
  const level = (shade.charCodeAt() - "j".charCodeAt()) / 9;
  return `rgb(${level > 0 ? "40 120 200" : "225 165 20"} / ${Math.abs(level) * strength})`;
}

function card(entry) {
  const { shape, about, first, heat, whole } = data.arrays[entry.array];
  const cell = (text, shade) => make("td", whole ? { style: `background: ${colour(shade, 0.45)}` } : {}, text);
  const rows = first.map((row, y) => make("tr", {}, row.map((text, x) => cell(text, heat[y]?.[x]))));
  const contents = [
    make("b", {}, entry.title),
    make("i", {}, ` ${shape}`),
    !whole && heat.length && heatMap(heat),
    make("table", {}, rows),
    !whole && make("small", {}, about),
  ];
  if (entry.source === undefined) return make("div", { className: "card" }, contents);
  return make("button", { className: "card", onclick: () => showSource(entry) }, contents);
}

function heatMap(heat) {
  const canvas = make("canvas", { width: heat[0].length, height: heat.length });
  canvas.style.width = `${Math.min(200, 20 * canvas.width)}px`;
  canvas.style.height = `${Math.min(40, 14 * canvas.height)}px`;
  const pen = canvas.getContext("2d");
  heat.forEach((row, y) =>
    [...row].forEach((shade, x) => {
      pen.fillStyle = colour(shade, 1);
      pen.fillRect(x, y, 1, 1);
    }),
  );
  return canvas;
}

// The code

function showCode(op) {
  const { name, lines } = data.code[(op ?? ops.at(-1)).function];
  const [current, start, stop] = op?.line ?? [];
  const margin = Math.min(...lines.map(([, text]) => text.search(/\S|$/)));
  const rows = lines.map(([number, text], n) => {
    const letters = [...text], indent = text.search(/\S|$/);
    const part = (from, to) => letters.slice(Math.max(from, indent), to).join("");
    const lit = number === current;
    const parts = lit ? [part(0, start), make("mark", {}, part(start, stop)), part(stop)] : [part(0)];
    const row = make("div", { className: lit ? "lit" : "" }, make("span", {}, parts));
    row.style.setProperty("--indent", `${(indent - margin) / 2}ch`);
    row.classList.toggle("gap", n > 0 && number > lines[n - 1][0] + 1);
    row.dataset.line = number;
    return row;
  });
  aside.replaceChildren(make("h3", {}, lines.length ? name : "Python cannot find the code."), ...rows);
  const lit = aside.querySelector(".lit");
  aside.scrollTop = lit ? lit.offsetTop - aside.clientHeight / 2 : 0;
}

// The controls

// The list has a heading wherever the pass enters another module, function or pass of a loop.
for (let frame = 0, heading; frame <= END; frame++) {
  const op = ops[opAt(frame)], isFault = problems.some((problem) => frameOf(problem) === frame);
  const text = op?.title ?? (frame ? "Done" : "Start");
  const className = isFault ? "problem" : "";
  const option = make("option", { value: frame, title: text, className }, isFault && "! ", text);
  const isBackward = frame > ops.length;
  const label = op && (op.where ? `${isBackward ? "←" : "→"} ${op.where}` : isBackward ? "Backward" : "Forward");
  if (label && label !== heading) list.append(make("optgroup", { label: (heading = label) }));
  (op ? list.lastChild : list).append(option);
}
if (problems.length) {
  one("#alert").hidden = false;
  one("#alert b").textContent = `${problems[0].headline}.`;
  one("#fault").onclick = () => show(frameOf(problems[0]));
}
slider.max = END;
slider.oninput = () => show(Number(slider.value));
list.onchange = () => show(Number(list.value));
one("#previous").onclick = () => show(shown - 1);
one("#next").onclick = () => show(shown + 1);
one("#turn").onclick = () => show(ops.length + 1);
one("#in").onclick = () => setZoom(resize() * 1.25);
one("#out").onclick = () => setZoom(resize() / 1.25);
one("#fit").onclick = () => setZoom(zoom ? null : resize(0));
document.onkeydown = (event) => {
  const moves = { ArrowLeft: shown - 1, ArrowRight: shown + 1, Home: 0, End: END };
  if (event.key in moves && !(event.altKey || event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    show(moves[event.key]);
  }
};
window.onresize = () => {
  list.size = getComputedStyle(document.body).display === "grid" ? 2 : 1; // a list, or a menu
  if (drawn) resize();
};
window.onresize();
show(0);
