"""The HTML report. Input: a study's results. Output: one self-contained page.

`plots` draws SVG plots, `sections` builds the exhibits of every study, and `page` renders the template.
"""
