// The table of verdicts, and a screen for each section. page.h describes the data.

// A scenario has a lesson of its own name. Any other section is a user's run, with a lesson that looks alike at most.
const isScenario = (section) => section.lesson?.name === section.name;
const findingsOf = (section) => section.runs.flatMap((run) => run.findings);
const questionName = (index) => `Question ${index + 1}`;

function verdictTable(sections, linkTo) {
  const labels = [...new Set(sections.flatMap((section) => section.runs.map((run) => run.label)))];
  const cell = (run) => html("td", {}, run && verdict(run));
  return html("table", {},
    html("thead", {}, html("tr", {}, html("td"), labels.map((label) => html("th", { scope: "col" }, label || "verdict")))),
    html("tbody", {}, sections.map((section, i) =>
      html("tr", {},
        html("th", { scope: "row" }, html("a", { href: linkTo(i) }, section.name)),
        labels.map((label) => cell(section.runs.find((run) => run.label === label)))))));
}

const questionTable = (sections, linkTo) =>
  html("table", { class: "questions" }, html("tbody", {}, sections.map((section, i) =>
    html("tr", {},
      html("th", { scope: "row" }, html("a", { href: linkTo(i) }, questionName(i))),
      html("td", {}, symptom(section.lesson))))));

const heading = (title, subtitle, navigation) =>
  html("header", {}, html("div", {}, html("h1", { tabindex: -1 }, title), subtitle && html("p", {}, subtitle)), navigation);

const sectionHeading = (section, navigation) =>
  heading(section.name, isScenario(section) ? inline(readLesson(section.lesson).summary) : "tallygrad memory report", navigation);

function notesView(section) {
  return html("div", { class: "columns notes" }, section.runs.filter((run) => run.notes.length > 0).map((run) =>
    html("div", {}, html("h3", {}, run.label ? `Notes: ${run.label.toLowerCase()}` : "Notes"), run.notes.map((note) => html("p", {}, note)))));
}

// With no leak to show, the peak is the answer. A snapshot has no findings, even if it grows.
const leadsWithPeak = (section) =>
  !isScenario(section) && findingsOf(section).length === 0 && !section.runs[0].verdict.includes("GROWS");
const leadingPeak = (section) => leadsWithPeak(section) && section.runs.map(peakView);

// All that is known besides the charts, leaving out the first `shown` findings.
const restOf = (section, shown) => [
  findingsOf(section).slice(shown).map((finding) => findingView(finding)),
  isScenario(section) && lessonView(section.lesson, "The lesson"),
  !leadsWithPeak(section) && section.runs.map(peakView),
  notesView(section),
  section.lesson && !isScenario(section) && lessonView(section.lesson, `A lesson that looks alike: ${section.lesson.name}`),
];

// A scenario fills one screen, and the rest unfolds below it. A user's own run hides nothing.
function sectionScreen(section, stage, navigation) {
  const top = [sectionHeading(section, navigation), leadingPeak(section), stage.element];
  if (!isScenario(section)) return html("section", {}, top, restOf(section, 0));
  const [finding, ...others] = findingsOf(section);
  const more = `${others.length > 0 ? `${counted(others.length, "more finding")}, the` : "The"} whole lesson and the notes`;
  const details = html("details", {}, html("summary", {}, more), restOf(section, 1));
  details.addEventListener("toggle", () => (details.open ? details.scrollIntoView() : scrollTo(0, 0)));
  return [
    html("section", { class: "screen" }, top,
      finding ? findingView(finding, inline(shortFix(section.lesson))) : explanationView(section.lesson)),
    details,
  ];
}

const questionScreen = (section, index, stage, navigation, reveal) => [
  html("section", { class: "screen" }, heading(questionName(index), "", navigation), stage.element, questionView(section.lesson)),
  html("footer", {}, button({ class: "reveal" }, reveal, "Show the answer"), html("span", { class: "keys faint" }, "or press Space")),
];

function keyHelp(hasQuiz) {
  const keys = [["← →", "scenario"], [", .", "step"], ["P", "play"], ["G", "live graph"], ["V", "next view"],
    hasQuiz && ["L", "lesson"], hasQuiz && ["Q", "quiz"], ["Esc", "this table"]];
  return html("footer", { class: "keys faint" }, keys.filter(Boolean).map(([key, does]) => html("span", {}, html("kbd", {}, key), ` ${does}`)));
}

// Paper gets every view and every answer.
function printedReport(sections, linkTo) {
  return html("div", { class: "printed" },
    sections.length > 1 && html("section", {}, heading("tallygrad memory report"), verdictTable(sections, linkTo)),
    sections.map((section) => {
      const [first, ...others] = unfoldedStage(section);
      const findings = findingsOf(section);
      return html("section", {}, sectionHeading(section), leadingPeak(section), first,
        findings.map((finding) => findingView(finding)), restOf(section, findings.length), others);
    }));
}
