# Zhang, Zhao and LeCun 2015, from DBpedia (Lehmann et al. 2015).
name: dbpedia
source: {path: fancyzhx/dbpedia_14, name: null, revision: null}
label_values: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13]
per_class: 1
limit: 500
templates:
  minimal:
    input: "Input: {content}"
    cue: "\nOutput:"
    choices: &labels [
      company, school, artist, athlete, politician, transportation, building,
      nature, village, animal, plant, album, film, book,
    ]
  natural:
    input: "Article: {content}"
    cue: "\nCategory:"
    choices: *labels
  i2cl:
    input: "Input: {content}"
    cue: "\nLabel:"
    choices: [
      company, school, artist, athlete, politics, transportation, building,
      nature, village, animal, plant, album, film, book,
    ]
    separator: "\n"
