"""Every account of a run that is made from JSON reports: the site, Markdown, JUnit XML, the badge and the diff."""
