"""The site's one connection: outbound, to the coordinator in its kit."""
