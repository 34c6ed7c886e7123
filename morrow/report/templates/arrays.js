// Decodes the arrays that packing.py embedded in the page, each on its first use.
const decodedArrays = new Map();

// Reverses the base64 encoding, zlib compression and byte shuffle of the array at arrayIndex.
async function decodeArray(arrayIndex) {
  const { textContent, dataset } = document.getElementById(`array-${arrayIndex}`);
  const binaryString = atob(textContent);
  const compressedBytes = new Uint8Array(binaryString.length);
  for (let i = 0; i < binaryString.length; i++) compressedBytes[i] = binaryString.charCodeAt(i);
  const stream = new Response(compressedBytes).body.pipeThrough(new DecompressionStream("deflate"));
  const bytePlanes = new Uint8Array(await new Response(stream).arrayBuffer());
  const FloatArray = dataset.kind === "f4" ? Float32Array : Float64Array;
  const itemSize = FloatArray.BYTES_PER_ELEMENT;
  const itemCount = bytePlanes.length / itemSize;
  const bytes = new Uint8Array(bytePlanes.length);
  for (let plane = 0; plane < itemSize; plane++) {
    for (let i = 0; i < itemCount; i++) bytes[i * itemSize + plane] = bytePlanes[plane * itemCount + i];
  }
  const numbers = new FloatArray(bytes.buffer);
  return dataset.kind === "dates" ? Array.from(numbers, formatTimestamp) : numbers;
}

// Returns date as epoch milliseconds. A run's timestamps have no time zone, so they are parsed and formatted as UTC.
const parseTimestamp = (date) => Date.parse(date.length > 10 ? `${date.replace(" ", "T")}Z` : date);

// Returns epochMs as "YYYY-MM-DD HH:MM:SS", without the time if it is midnight.
function formatTimestamp(epochMs) {
  return new Date(epochMs).toISOString().slice(0, 19).replace("T00:00:00", "").replace("T", " ");
}

// Returns a copy of value, with each array reference replaced by the decoded array.
async function unpackArrays(value) {
  if (value === null || typeof value !== "object") return value;
  if (Array.isArray(value)) return Promise.all(value.map(unpackArrays));
  if ("packed" in value) {
    if (!decodedArrays.has(value.packed)) decodedArrays.set(value.packed, decodeArray(value.packed));
    return decodedArrays.get(value.packed);
  }
  const items = await Promise.all(Object.values(value).map(unpackArrays));
  return Object.fromEntries(Object.keys(value).map((key, index) => [key, items[index]]));
}

const payload = JSON.parse(document.getElementById("content").textContent);
