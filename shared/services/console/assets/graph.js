// Pans and zooms a graph, and scrolls the focused task into view.

/** The minimum initial scale, at which task names are still legible. */
const MIN_INITIAL_SCALE = 0.7;
const ZOOM_FACTOR = 1.25;

/** @type {WeakSet<Element>} */
const initializedCanvases = new WeakSet();
let centredTask = "";

/** @param {Element} canvas @returns {SVGSVGElement} */
function getSvg(canvas) {
  return /** @type {SVGSVGElement} */ (canvas.firstElementChild);
}

/** @param {Element} canvas @returns {number} */
function getScale(canvas) {
  return getSvg(canvas).getBoundingClientRect().width / getSvg(canvas).viewBox.baseVal.width;
}

/** Returns the scale at which the whole graph is visible. @param {Element} canvas @returns {number} */
function computeFitScale(canvas) {
  const { width, height } = getSvg(canvas).viewBox.baseVal;
  return Math.min(1, (canvas.clientWidth - 2) / width, (parseFloat(getComputedStyle(canvas).maxHeight) - 20) / height);
}

/**
 * Sets the scale, and keeps the point at `x`, `y` of the viewport fixed.
 * @param {Element} canvas @param {number} requestedScale @param {number} x @param {number} y @returns {void}
 */
function setScale(canvas, requestedScale, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
  const scale = Math.min(2, Math.max(requestedScale, Math.min(0.3, computeFitScale(canvas))));
  const [scaleRatio, left, top] = [scale / getScale(canvas), canvas.scrollLeft, canvas.scrollTop];
  getSvg(canvas).style.width = `${getSvg(canvas).viewBox.baseVal.width * scale}px`;
  canvas.scrollTo((left + x) * scaleRatio - x, (top + y) * scaleRatio - y);
}

/**
 * Highlights the task in `data-selected`. For a new graph or selection, scrolls the task in `data-focus` into view.
 * @returns {void}
 */
function updateViewport() {
  const container = document.getElementById("picture");
  const canvas = container?.querySelector(".canvas");
  if (!container || !canvas) return;
  const nodes = [...canvas.querySelectorAll(".node")];
  /** @type {(name: string | undefined) => Element | undefined} */
  const findNode = (name) => nodes.find((node) => node.getAttribute("data-name") === name);
  findNode(container.dataset.selected)?.classList.add("chosen");
  const isNewCanvas = !initializedCanvases.has(canvas);
  initializedCanvases.add(canvas);
  if (isNewCanvas) setScale(canvas, Math.max(MIN_INITIAL_SCALE, computeFitScale(canvas)), 0, 0);
  if (!isNewCanvas && (container.dataset.selected ?? "") === centredTask) return;
  centredTask = container.dataset.selected ?? "";
  const node = (findNode(container.dataset.focus) ?? nodes[0]).getBoundingClientRect();
  const viewport = canvas.getBoundingClientRect();
  if (node.left < viewport.left || node.right > viewport.right || node.top < viewport.top || node.bottom > viewport.bottom) {
    canvas.scrollBy((node.left + node.right - viewport.left - viewport.right) / 2, (node.top + node.bottom - viewport.top - viewport.bottom) / 2);
  }
}

document.addEventListener("click", (event) => {
  const zoomAction = /** @type {HTMLElement} */ (event.target).dataset.zoom;
  const canvas = document.querySelector(".canvas");
  if (zoomAction && canvas) setScale(canvas, zoomAction === "fit" ? computeFitScale(canvas) : getScale(canvas) * (zoomAction === "in" ? ZOOM_FACTOR : 1 / ZOOM_FACTOR));
});

document.addEventListener(
  "wheel",
  (event) => {
    const canvas = /** @type {Element} */ (event.target).closest(".canvas");
    if (!canvas || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    const viewport = canvas.getBoundingClientRect();
    const scaleRatio = Math.exp(-Math.max(-25, Math.min(25, event.deltaY)) / 100);
    setScale(canvas, getScale(canvas) * scaleRatio, event.clientX - viewport.left, event.clientY - viewport.top);
  },
  { passive: false },
);

document.addEventListener("pointerdown", (event) => {
  const target = /** @type {Element} */ (event.target);
  const canvas = target.closest(".canvas");
  // The canvas itself is the target only on its scroll bars and margins.
  if (!canvas || target === canvas || target.closest("a") || event.pointerType !== "mouse" || event.button) return;
  const dragController = new AbortController();
  const [left, top] = [canvas.scrollLeft + event.clientX, canvas.scrollTop + event.clientY];
  addEventListener("pointermove", (move) => canvas.scrollTo(left - move.clientX, top - move.clientY), { signal: dragController.signal });
  addEventListener("pointerup", () => dragController.abort(), { once: true });
});

document.addEventListener("drawn", updateViewport);
updateViewport();
