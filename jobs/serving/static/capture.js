// An audio worklet that posts the microphone's samples as blocks of 16-bit little-endian PCM.
// Any message from the page makes it post the incomplete block, and then null.

const BLOCK_SECONDS = 0.1;
const INT16_MAX = 32767;

class PcmCapture extends AudioWorkletProcessor {
  #block = new DataView(new ArrayBuffer(2 * Math.round(BLOCK_SECONDS * sampleRate)));
  #byteCount = 0;
  #isStopped = false;

  constructor() {
    super();
    this.port.onmessage = () => {
      this.#isStopped = true;
      this.#postBlock();
      this.port.postMessage(null);
    };
  }

  process([[samples = []]]) {
    if (this.#isStopped) return false;
    for (const sample of samples) {
      const clipped = Math.max(-1, Math.min(1, sample));
      this.#block.setInt16(this.#byteCount, Math.round(clipped * INT16_MAX), true);
      this.#byteCount += 2;
      if (this.#byteCount === this.#block.byteLength) this.#postBlock();
    }
    return true;
  }

  #postBlock() {
    this.port.postMessage(this.#block.buffer.slice(0, this.#byteCount));
    this.#byteCount = 0;
  }
}

registerProcessor("pcm-capture", PcmCapture);
