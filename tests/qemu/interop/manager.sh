
# The subnet manager is the target's own.
shows "sm lid $target_lid sm guid 0x${TARGET_GUID#0x000},.* SMINFO_MASTER" sminfo
shows 'IsSM$' smpquery portinfo "$target_lid" 1
