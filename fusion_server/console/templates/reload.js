// Browsers cancel a page's pending requests when the network changes, and never ask again for a
// script or a style sheet. This is inline, so that it cannot be lost with them.
{
  const attempts = Number(sessionStorage.getItem("reloads"));
  let incomplete = false;
  addEventListener("error", ({ target }) => (incomplete ||= target.matches?.("script, [rel=stylesheet]")), true);
  addEventListener("load", () => {
    sessionStorage.setItem("reloads", incomplete ? attempts + 1 : 0);
    if (incomplete && attempts < 8) setTimeout(() => location.reload(), 500 * attempts);
  });
}
