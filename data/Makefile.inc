nobase_dist_pkgdata_DATA += data/clusters.json data/collectives.json
nobase_dist_pkgdata_DATA += data/advisor.json
