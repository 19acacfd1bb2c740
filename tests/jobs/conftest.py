from tests.support.site_fixtures import local, make_site, scan, tiny_model

__all__ = ["local", "make_site", "scan", "tiny_model"]
