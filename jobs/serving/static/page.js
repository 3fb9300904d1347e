// Transcribes a file or the microphone. Server text enters the page only through `textContent`.

const PARAGRAPH_GAP_SECONDS = 1.5;
// The model handles noise itself, and these filters distort speech.
const MICROPHONE_CONSTRAINTS = {
  echoCancellation: false,
  noiseSuppression: false,
  autoGainControl: false,
};

const getElement = (id) => document.getElementById(id);
const getApiKey = () => getElement("api-key").value.trim();
const getDecodingParameters = () => ({
  language: getElement("language").value,
  prompt: getElement("prompt").value,
});

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function setStatus(text, className = "") {
  Object.assign(getElement("status"), { textContent: text, className });
}

function formatTime(seconds) {
  const tenths = Math.round(seconds * 10);
  return `${Math.floor(tenths / 600)}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

function appendWord({ word, start, end, language }) {
  const transcript = getElement("transcript");
  let paragraph = transcript.lastElementChild;
  if (!paragraph || start - paragraph.dataset.end > PARAGRAPH_GAP_SECONDS) {
    paragraph = transcript.appendChild(createElement("p"));
  }
  const text = createElement("bdi", { lang: language, textContent: word });
  const time = createElement("time", { dir: "ltr", textContent: formatTime(start) });
  paragraph.append(createElement("span", { className: "word" }, text, time));
  paragraph.dataset.end = end;
  if (text.matches(":dir(rtl)")) paragraph.dir = "rtl";
}

async function callApi(path, options = {}) {
  const headers = getApiKey() ? { Authorization: `Bearer ${getApiKey()}` } : {};
  const response = await fetch(path, { ...options, headers });
  const body = await response.json();
  if (response.status === 401) {
    getElement("api-key-field").hidden = false;
    throw new Error("Enter the server's API key.");
  }
  if (!response.ok) throw new Error(body.error.message);
  return body;
}

async function loadLanguages() {
  try {
    const { data: [model] } = await callApi("v1/models");
    const options = model.languages.map(({ code, name }) => new Option(name, code));
    getElement("language").replaceChildren(new Option("Detect", ""), ...options);
    setStatus("Ready.");
  } catch (error) {
    setStatus(error.message, "error");
  }
}

// Runs one transcription at a time. `transcribe` appends words and returns the audio's duration.
async function runTranscription(transcribe) {
  const sources = getElement("sources");
  if (sources.disabled) return;
  sources.disabled = true;
  getElement("transcript").replaceChildren();
  try {
    setStatus(`Transcribed ${(await transcribe()).toFixed(1)} s of audio.`);
  } catch (error) {
    setStatus(error.message, "error");
  } finally {
    sources.disabled = false;
  }
}

async function transcribeFile(file) {
  setStatus(`Transcribing ${file.name}…`);
  const fields = {
    ...getDecodingParameters(),
    response_format: "verbose_json",
    "timestamp_granularities[]": "word",
    file,
  };
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) body.append(name, value);
  const { words, duration } = await callApi("v1/audio/transcriptions", { method: "POST", body });
  words.forEach(appendWord);
  return duration;
}

function openSocket(sampleRate) {
  const url = new URL("v1/audio/stream", location.href.replace(/^http/, "ws"));
  url.search = new URLSearchParams({ ...getDecodingParameters(), sample_rate: sampleRate });
  const encodedKey = btoa(getApiKey()).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");
  return new WebSocket(url, ["triveni", `bearer.${encodedKey}`]);
}

// Appends each word event. Resolves to the duration in the `done` event.
function receiveWords(socket) {
  return new Promise((resolve, reject) => {
    socket.onmessage = ({ data }) => {
      const event = JSON.parse(data);
      if (event.type === "word") appendWord(event);
      else if (event.type === "done") resolve(event.duration);
      else reject(new Error(event.error.message));
    };
    socket.onclose = () =>
      reject(new Error("The connection closed. The server may be busy, or the API key incorrect."));
  });
}

async function transcribeMicrophone() {
  if (!isSecureContext) throw new Error("Browsers allow the microphone only on HTTPS or localhost.");
  const context = new AudioContext();
  const stopButton = getElement("stop");
  let microphone;
  try {
    await context.audioWorklet.addModule("capture.js");
    microphone = await navigator.mediaDevices.getUserMedia({ audio: MICROPHONE_CONSTRAINTS });
    const options = { numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit" };
    const capture = new AudioWorkletNode(context, "pcm-capture", options);
    context.createMediaStreamSource(microphone).connect(capture);
    const socket = openSocket(context.sampleRate);
    socket.onopen = () => {
      // The port has queued the blocks that were captured during the handshake.
      capture.port.onmessage = ({ data }) => socket.send(data ?? JSON.stringify({ type: "end" }));
      stopButton.onclick = () => {
        stopButton.hidden = true;
        capture.port.postMessage("stop");
      };
      stopButton.hidden = false;
      setStatus("Listening…");
    };
    return await receiveWords(socket);
  } finally {
    stopButton.hidden = true;
    microphone?.getTracks().forEach((track) => track.stop());
    context.close();
  }
}

getElement("api-key").onchange = loadLanguages;
getElement("record").onclick = () => runTranscription(transcribeMicrophone);
getElement("file").onchange = ({ target }) => {
  const [file] = target.files;
  target.value = ""; // Selecting the same file again then fires another event.
  if (file) runTranscription(() => transcribeFile(file));
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  const [file] = event.dataTransfer.files;
  if (file) runTranscription(() => transcribeFile(file));
};
loadLanguages();
