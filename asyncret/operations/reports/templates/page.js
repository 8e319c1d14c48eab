const getElement = (id) => document.getElementById(id);

getElement("price").addEventListener("input", ({ target }) => {
  const numberFormat = new Intl.NumberFormat("en-US", { minimumFractionDigits: 2, maximumFractionDigits: 2 });
  for (const element of document.querySelectorAll("[data-bytes]")) {
    const cost = (target.valueAsNumber * Number(element.dataset.bytes)) / 1e9;
    element.textContent = cost >= 0 ? numberFormat.format(cost) : "?";
  }
});

getElement("filter")?.addEventListener("input", ({ target }) => {
  const query = target.value.toLowerCase();
  const tasks = [...document.querySelectorAll(".task")];
  for (const task of tasks) {
    task.hidden = !task.querySelector(".name").textContent.toLowerCase().includes(query);
  }
  getElement("no-match").hidden = tasks.some((task) => !task.hidden);
});
