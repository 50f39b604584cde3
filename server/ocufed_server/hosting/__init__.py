"""Hosting a study for hospitals on other machines: enrolment, TLS and the SuperLink."""
