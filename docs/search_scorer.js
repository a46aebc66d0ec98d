// Sphinx's default weights. It drops the digits of a query such as "Table 3", so a section whose
// heading matches gets a bonus over the pages that only have "table" in a heading.
var Scorer = {
  score: ([, , anchor, , score]) => score + (anchor ? 10 : 0),
  objNameMatch: 11,
  objPartialMatch: 6,
  objPrio: {},
  objPrioDefault: 0,
  title: 15,
  partialTitle: 7,
  term: 5,
  partialTerm: 2,
};
