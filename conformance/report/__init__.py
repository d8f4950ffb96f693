"""The JSON report, and all that is made from it: the terminal's summary, the site, Markdown, JUnit, badge and diff."""

from stepspec.conformance.report.json_report import SCHEMA_VERSION, Report, assemble, read, report_of, schema, write

__all__ = ["SCHEMA_VERSION", "Report", "assemble", "read", "report_of", "schema", "write"]
