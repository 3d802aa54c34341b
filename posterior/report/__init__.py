"""A job's report: scores, diagnostics and the verdict on both.

The files here serve every kind of job, and a `ReportBuilder` makes a whole report from them.
`network/` and `dynamics/` add the scores and findings that only their kind of job has.
"""
