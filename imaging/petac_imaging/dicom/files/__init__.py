"""From folders and zips to instances: files, their headers and their pixels."""
