nobase_dist_pkgdata_DATA += optimizations/lib/selector.lua
nobase_dist_pkgdata_DATA += optimizations/scale.lua
nobase_dist_pkgdata_DATA += optimizations/remove.lua
nobase_dist_pkgdata_DATA += optimizations/lib/host.lua
nobase_dist_pkgdata_DATA += optimizations/fused-optimizer.lua
