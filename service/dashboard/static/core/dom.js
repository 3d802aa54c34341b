// Builds and updates elements. Strings only ever become text, never markup.

const HANDLERS = ["onclick", "onchange"];

/** `element("a.link", {href}, "text")`. Attributes are optional. Null and false are left out. */
export function element(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  if (classes.length) node.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (value === null || value === undefined || value === false) continue;
    if (name.startsWith("on")) node[name] = value;
    else setAttribute(node, name, value === true ? "" : value);
  }
  node.append(...nodesOf(rest));
  return node;
}

/**
 * Makes `parent` hold what `children` describe. It changes only what differs, so that focus, a
 * selection and a click that has begun all survive. Elements are alike only if `data-key` is too.
 */
export function show(parent, ...children) {
  const wanted = nodesOf(children);
  for (const surplus of [...parent.childNodes].slice(wanted.length)) surplus.remove();
  wanted.forEach((node, index) => {
    const present = parent.childNodes[index];
    if (!present) parent.append(node);
    else if (isAlike(present, node)) update(present, node);
    else present.replaceWith(node);
  });
}

function nodesOf(children) {
  return children
    .flat(Infinity)
    .filter((child) => child !== null && child !== undefined && child !== false)
    .map((child) => (child instanceof Node ? child : document.createTextNode(child)));
}

function isAlike(present, wanted) {
  return present.nodeName === wanted.nodeName && present.dataset?.key === wanted.dataset?.key;
}

function update(present, wanted) {
  if (present instanceof Text) {
    if (present.data !== wanted.data) present.data = wanted.data;
    return;
  }
  for (const name of new Set([...present.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    if (name === "open" || value === present.getAttribute(name)) continue;
    if (value === null) present.removeAttribute(name);
    else setAttribute(present, name, value);
  }
  for (const name of HANDLERS) present[name] = wanted[name];
  if (wanted.type === "checkbox") present.checked = wanted.checked;
  show(present, ...wanted.childNodes);
}

function setAttribute(node, name, value) {
  // The content security policy refuses a style attribute, but not the object model.
  if (name === "style") node.style.cssText = value;
  else node.setAttribute(name, value);
}
