// The page's entry point: block initialization, navigation and print mode.
const BLOCK_INITIALIZERS = { chart: initChartBlock, table: initTableBlock, stock: initStockBlock, date: initDateBlock };
const yieldToEventLoop = () => new Promise((resolve) => setTimeout(resolve));

// Initializes every block. The first is rendered before the others, to shorten the time to first paint.
async function initPage() {
  const renderCallbacks = [];
  for (const [blockIndex, container] of document.querySelectorAll(".block").entries()) {
    const renderBlock = BLOCK_INITIALIZERS[container.dataset.kind](container, payload.blocks[blockIndex]);
    if (blockIndex) renderCallbacks.push(renderBlock);
    else await renderBlock?.().then(yieldToEventLoop);
    if (!blockIndex) performance.mark("first screen");
  }
  addEventListener("beforeprint", () => setPrintMode(true));
  await Promise.all(renderCallbacks.map((renderBlock) => renderBlock?.()));
  if (location.hash) document.getElementById(location.hash.slice(1))?.scrollIntoView();
  document.body.classList.add("ready");
  performance.mark("ready");
}

// Highlights and centres the navigation link of the section at the scroll position.
function highlightCurrentSection() {
  const navigationBar = document.querySelector("nav div");
  const sections = [...document.querySelectorAll("section")];
  const currentSection = sections.findLast((section) => section.getBoundingClientRect().top < innerHeight / 3) ?? sections[0];
  const currentLink = navigationBar.querySelector(`[href="#${currentSection.id}"]`);
  if (currentLink.ariaCurrent) return;
  for (const link of navigationBar.children) link.ariaCurrent = link === currentLink ? "true" : null;
  navigationBar.scrollLeft = currentLink.offsetLeft - (navigationBar.clientWidth - currentLink.offsetWidth) / 2;
}

let collapsedBlocks = [];

// Expands the collapsed blocks and applies the print layout if isPrinting, and otherwise restores both.
function setPrintMode(isPrinting) {
  if (isPrinting) collapsedBlocks = [...document.querySelectorAll("details:not([open])")];
  for (const block of collapsedBlocks) block.open = isPrinting;
  for (const widget of [...tableWidgets, ...chartWidgets]) widget.setPrintMode(isPrinting);
}

addEventListener("afterprint", () => setPrintMode(false));
addEventListener("scroll", highlightCurrentSection, { passive: true });
addEventListener("click", (event) => {
  const kind = event.target.dataset?.lookupKind;
  if (!kind) return;
  event.preventDefault();
  lookupHandlers[kind](event.target.textContent);
});
highlightCurrentSection();
initPage();
