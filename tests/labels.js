// Every label on the page that is cut off or lies on another, and every short word that is split over two lines.
() => {
  const SLACK = 1, faults = [], lines = [];
  const walker = document.createTreeWalker(document.documentElement, NodeFilter.SHOW_TEXT);
  const range = document.createRange();
  const quoted = node => JSON.stringify(node.data.trim().slice(0, 40));
  const page = document.documentElement;
  const frames = new Map();
  const SHORT_WORDS = /(?<!\S)[A-Za-z_]{2,15}(?!\S)/g;

  // The boxes that text within an element must stay in. What scrolls sideways is not cut off by it.
  const framesOf = element => {
    if (!element) return [{left: 0, right: page.clientWidth, top: 0, bottom: Infinity}];
    if (!frames.has(element)) {
      const overflow = getComputedStyle(element).overflowX, box = element.getBoundingClientRect();
      let found = framesOf(element.parentElement);
      if (element === page && element.tagName === "svg") found = [box];
      else if (overflow === "auto") {
        found = [{left: box.left, right: box.left + element.scrollWidth, top: box.top, bottom: box.bottom}];
      } else if (overflow !== "visible" || element.matches("td, th, figure")) found = [...found, box];
      frames.set(element, found);
    }
    return frames.get(element);
  };

  while (walker.nextNode()) {
    const node = walker.currentNode, element = node.parentElement;
    if (!node.data.trim() || !element.checkVisibility()) continue;
    const scale = element.getScreenCTM ? Math.hypot(element.getScreenCTM().a, element.getScreenCTM().b) : 1;
    const size = parseFloat(getComputedStyle(element).fontSize) * scale;
    for (const word of element.closest("svg, pre, code") ? [] : node.data.matchAll(SHORT_WORDS)) {
      range.setStart(node, word.index);
      range.setEnd(node, word.index + word[0].length);
      const tops = [...range.getClientRects()].filter(box => box.width >= SLACK).map(box => box.top);
      if (Math.max(...tops) - Math.min(...tops) > size / 2) faults.push(`split: ${word[0]}`);
    }
    range.selectNodeContents(node);
    for (const box of range.getClientRects()) {
      if (box.width < SLACK) continue;
      // A font's box is taller than its ink.
      const spare = box.height > 2.5 * size ? 0 : Math.max(0, (box.height - 0.8 * size) / 2);
      const line = {node, left: box.left, right: box.right, top: box.top + spare, bottom: box.bottom - spare};
      const outside = frame => line.left < frame.left - SLACK || line.right > frame.right + SLACK
        || line.top < frame.top - SLACK || line.bottom > frame.bottom + SLACK;
      if (framesOf(element).some(outside)) faults.push(`clipped: ${quoted(node)}`);
      lines.push(line);
    }
  }

  lines.sort((a, b) => a.top - b.top);
  lines.forEach((a, index) => {
    for (let next = index + 1; next < lines.length && lines[next].top < a.bottom - SLACK; next++) {
      const b = lines[next];
      if (a.node !== b.node && Math.min(a.right, b.right) - Math.max(a.left, b.left) > SLACK) {
        faults.push(`overlapping: ${quoted(a.node)} and ${quoted(b.node)}`);
      }
    }
  });
  if (page.tagName !== "svg" && page.scrollWidth > page.clientWidth + SLACK) faults.push("the page is too wide");
  return [...new Set(faults)];
}
