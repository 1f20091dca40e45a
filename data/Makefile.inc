nobase_dist_pkgdata_DATA += data/clusters.json data/collectives.json
nobase_dist_pkgdata_DATA += data/ceilings.json
nobase_dist_pkgdata_DATA += data/gpus.json
nobase_dist_pkgdata_DATA += data/kernel-families.json
nobase_dist_pkgdata_DATA += data/kernel-fits.json
nobase_dist_pkgdata_DATA += data/kernel-classes.json
