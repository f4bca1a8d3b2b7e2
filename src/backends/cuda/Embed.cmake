# A script that writes OUTPUT, the C file behind embedded.h, from the backend's sources in FOLDER.

# Sets `variable` to a 64-bit hash of the files' names and contents, as a C number.
function(hash_files variable)
  set(all "")
  foreach(name ${ARGN})
    file(SHA256 ${FOLDER}/${name} hash)
    string(APPEND all "${name} ${hash}\n")
  endforeach()
  string(SHA256 hash "${all}")
  string(SUBSTRING ${hash} 0 16 hash)
  set(${variable} 0x${hash}u PARENT_SCOPE)
endfunction()

file(GLOB_RECURSE kernels RELATIVE ${FOLDER} ${FOLDER}/kernels/*.cuh)
# Stored choices name layers by their number, so they also depend on how src/lower forms the groups.
file(GLOB_RECURSE sources RELATIVE ${FOLDER} ${FOLDER}/*.c ${FOLDER}/*.h ${FOLDER}/../../lower/*.[ch])
list(SORT kernels)
list(SORT sources)
list(LENGTH kernels count)
hash_files(texts_hash ${kernels})
hash_files(backend_hash ${kernels} ${sources})

foreach(path ${kernels})
  string(REGEX REPLACE "^kernels/" "" name ${path})
  file(READ ${FOLDER}/${path} text HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" text "${text}")
  string(APPEND names "  \"${name}\",\n")
  string(APPEND texts "  \"${text}\",\n")
endforeach()

file(WRITE ${OUTPUT} "#include \"backends/cuda/kernels/embedded.h\"
const int embedded_count = ${count};
const char *const embedded_names[] = {\n${names}};
const char *const embedded_texts[] = {\n${texts}};
const uint64_t embedded_texts_hash = ${texts_hash};
const uint64_t embedded_backend_hash = ${backend_hash};
")
