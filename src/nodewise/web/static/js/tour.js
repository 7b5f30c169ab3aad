// The tour of a first visit. It does not block the page, and once closed it stays closed.
import { on, recall, remember } from "./page.js";

const tour = document.getElementById("tour");
const steps = [...tour.querySelectorAll("[data-points-at]")];
let current = 0;

function goTo(index) {
  current = index;
  document.querySelector(".toured")?.classList.remove("toured");
  tour.hidden = index >= steps.length;
  if (tour.hidden) return remember("tour", "seen");
  steps.forEach((step, place) => (step.hidden = place !== index));
  document.querySelector(steps[index].dataset.pointsAt)?.classList.add("toured");
  tour.querySelector("[data-tour-place]").textContent = `${index + 1} of ${steps.length}`;
  tour.querySelector("[data-tour-next]").textContent = index + 1 < steps.length ? "Next" : "Done";
}

on("click", "[data-tour-next]", () => goTo(current + 1));
on("click", "[data-tour-close]", () => goTo(steps.length));
on("keydown", "#tour", (_, event) => event.key === "Escape" && goTo(steps.length));
on("click", "[data-tour-start]", () => {
  goTo(0);
  tour.querySelector("[data-tour-next]").focus();
});
if (!recall("tour")) goTo(0);
