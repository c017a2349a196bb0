# Amazon Polarity (Zhang, Zhao and LeCun 2015). The cipher paper used another set, the All_Beauty reviews.
name: amazon
source: {path: fancyzhx/amazon_polarity, name: null, revision: null}
label_values: [0, 1]
shuffle: 0.6
limit: 500
templates:
  minimal: {input: "Input: {content}", cue: "\nOutput:", choices: [negative, positive]}
  natural: {input: "Review: {content}", cue: "\nSentiment:", choices: [negative, positive]}
  authors:
    input: "Input: {content}"
    cue: "\nOutput:"
    choices: [negative, positive]
    separator: "\n"
    query_cue: "\n"
