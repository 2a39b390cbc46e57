const MAX_SCORE_ROWS = 8;
const GENERATED_IMAGE_COUNT = 64;

const getElement = (id) => document.getElementById(id);
const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);

// Responses for any earlier file are discarded.
let currentFile = null;

async function fetchOrThrow(route, options) {
  const response = await fetch(route, options);
  if (!response.ok) throw new Error((await response.json()).detail);
  return response;
}

function postFile(route, file) {
  const body = new FormData();
  body.append("file", file);
  return fetchOrThrow(route, { method: "POST", body });
}

function hideImage(id) {
  const image = getElement(id);
  URL.revokeObjectURL(image.src);
  image.onload = null;
  image.parentElement.hidden = true;
}

function showImage(id, blob) {
  hideImage(id);
  const image = getElement(id);
  // A browser cannot display every format that the model reads, so the figure appears only once it has loaded.
  image.onload = () => (image.parentElement.hidden = false);
  image.src = URL.createObjectURL(blob);
}

function formatHeadline(prediction) {
  if (prediction.labels) return prediction.labels.join(", ") || "No label";
  if (prediction.counts) {
    const counts = Object.entries(prediction.counts).map(([name, count]) => `${count} \u00d7 ${name}`);
    return counts.join(", ") || "No objects detected";
  }
  return prediction.caption ?? prediction.label ?? "Area by class";
}

// Returns [class name, value from 0 to 1] pairs: fractions of the image where there are masks, or else probabilities.
function getScores(prediction) {
  if (!prediction.areas) return Object.entries(prediction.probabilities ?? {});
  const [width, height] = prediction.size;
  return Object.entries(prediction.areas).map(([name, area]) => [name, area / (width * height)]);
}

function showPrediction(prediction) {
  getElement("prediction").textContent = formatHeadline(prediction);
  getElement("legend").hidden = !prediction.probabilities;
  getElement("unfamiliar").hidden = !prediction.unfamiliar;
  const scores = getScores(prediction).sort(([, first], [, second]) => second - first);
  const cells = scores.slice(0, MAX_SCORE_ROWS).flatMap(([name, value]) => [
    createElement("span", { textContent: name }),
    createElement("progress", { value }),
    createElement("span", { textContent: `${(100 * value).toFixed(1)}%` }),
  ]);
  getElement("scores").replaceChildren(...cells);
}

function showStatus(text) {
  showPrediction({ label: text });
}

async function predictFile(file) {
  if (!file) return;
  currentFile = file;
  showStatus("Predicting\u2026");
  showImage("original", file);
  hideImage("preview");
  try {
    const prediction = await (await postFile("predict", file)).json();
    if (currentFile !== file) return;
    showPrediction(prediction);
    const preview = await (await postFile("picture", file)).blob();
    if (currentFile === file) showImage("preview", preview);
  } catch (error) {
    if (currentFile === file) showStatus(`Prediction failed: ${error.message}`);
  }
}

async function generateImages() {
  const seed = Math.floor(Math.random() * 1e9);
  try {
    const response = await fetchOrThrow(`generate?count=${GENERATED_IMAGE_COUNT}&seed=${seed}`);
    showStatus("");
    showImage("original", await response.blob());
  } catch (error) {
    showStatus(`Generation failed: ${error.message}`);
  }
}

function enableUploads() {
  const dropZone = getElement("drop-zone");
  for (const input of document.querySelectorAll("input")) input.onchange = () => predictFile(input.files[0]);
  document.onpaste = (event) => predictFile(event.clipboardData.files[0]);
  document.ondragleave = () => dropZone.classList.remove("drag-over");
  document.ondragover = (event) => {
    event.preventDefault();
    dropZone.classList.add("drag-over");
  };
  document.ondrop = (event) => {
    event.preventDefault();
    dropZone.classList.remove("drag-over");
    predictFile(event.dataTransfer.files[0]);
  };
}

const capabilities = document.body.dataset.capabilities.split(" ");
getElement("drop-zone").hidden = !capabilities.includes("predict");
if (capabilities.includes("predict")) enableUploads();
if (capabilities.includes("generate")) {
  Object.assign(getElement("generate"), { hidden: false, onclick: generateImages });
  generateImages();
}
