ggufs(1)

# NAME

ggufs - mount a GGUF model as a directory

# SYNOPSIS

*ggufs* [*-f*] [*-o* _option_,...] _model_ _dir_++
*ggufs* _command_ [*-o* _option_,...] _model_ [_argument_...]++
*mount -t fuse.ggufs* _model_ _dir_

# DESCRIPTION

In a mounted model, metadata keys are text files that any editor can change,
tensors are files that can be written under an overlay, each quantisation is a
file to copy, and a prompt written to a FIFO is answered on the CPU. Edits
can be undone, and *ggufs check* says what llama.cpp would run wrongly.

*ggufs* returns once the mount answers; with *-f* it stays in the foreground.
*fusermount3 -u* _dir_ ends the mount. When a save returns, the change is on
disk. After a crash the model is the old one or the new one.

# MODELS

_model_ is one of the following, and a path that exists always wins. All but the
first are only read, so their edits need an overlay. Only what is read is
fetched or converted.

_file_
	Recognised by its content. It may be any one shard of a set, or any one piece
	of a file that was cut.

_folder_
	With config.json and safetensors, shown as the GGUF that llama.cpp's
	converter would write.

*https://*..., *http://*...
	A GGUF or any shard of a set, or a page of Hugging Face.

*hf:*_owner_/_repo_[@_revision_][/_path_][:_tag_], *hf.co/*_owner_/_repo_[:_tag_]
	The GGUF that llama.cpp's -hf would take, or else the safetensors.

*ollama:*_name_[:_tag_]
	A model in Ollama's store.

# COMMANDS

These need no FUSE. Each takes *-o*, *--help* and *--version*.

*ls* _model_ [_path_]
	List a directory of the tree.

*cat* _model_ _path_...
	Print files of the tree.

*put* _model_ _path_ [_value_]
	Save _value_ or standard input as a key, as _metadata.json_, or under an
	overlay as a file of _tensors/_ or _npy/_. Like the next three it is one undo
	step, and prints any error or warning of *check* that it causes.

*rm* _model_ _pattern_...
	Remove keys, or under an overlay tensors. The last part of a _pattern_ is a
	name, or else a shell pattern.

*mv* _model_ _old_ _new_
	Rename a key or a tensor. One \* in both names renames many.

*cp* _from_ _pattern_... _to_
	Copy keys, or under an overlay tensors, with their types between two models.
	*-o* applies to _to_.

*ctl* _model_ *undo* [_n_]|*redo* [_n_]|*revert*|*repair*|*compact*|*apply*|*pull*
	Take back the last saves, repeat them, restore the original file, do as
	*check --fix* does, remove spare room, write an overlay into the model, or
	fetch the rest of it.

*diff* [*--json*] [*--text* _file_] _a_ _b_
	Show the keys and tensors in which model _b_ differs from _a_, with each
	tensor's relative error. *--text* adds the KL divergence on that text, of
	which *-o chunks*=_n_ scores only the start. *overlay* and *lora* apply to _b_.
	It exits with 0 if the models are equal, 1 if not, and 2 on any trouble.

*pull* _model_ [_file_]
	Fetch all of a remote model into the cache, or as one GGUF into the new
	_file_, and check the publisher's SHA-256. It resumes when it is run again.

*check* [*--data*] [*--fix*] [*--json*] _model_...
	Say what is wrong with the model and how to mend it. *--data* also reads the
	weights, and finds NaN, runs of zeros, absurd values and the wrong byte order.
	*--fix* first applies each remedy that has one right answer, as one undo step;
	those that change tensors need *overlay*. *--json* prints an array with an
	object for each model.

*run* _model_ [_prompt_ [*-*]]
	Print the answer to _prompt_, to standard input, or with *-* to the one
	followed by the other. An empty message fails. An embedding model answers
	with its vector.

*chat* _model_
	Talk with the model, with line editing. Ctrl-C ends an answer and Ctrl-D the
	chat; */help* lists the commands. From a pipe, each line is a turn.

*batch* _model_
	Answer the request on each line of standard input, on the same line of the
	output. A request is the JSON of OpenAI's chat, completion or embedding
	call; a line that does not start with { is a plain prompt.

*serve* _model_
	Answer OpenAI's API over HTTP until a signal comes; see *SERVING*.

*tokenize* [*--pieces*] [*--decode*] _model_
	Print the token ids of standard input. *--pieces* prints a line for each
	token, with its id and its text. *--decode* reads ids and prints their text.

*render* _model_
	Put the JSON on standard input, {"messages": [...]}, through the chat
	template.

*perplexity* _model_ _file_
	Score the model on a text.

*bench* _model_
	Measure the speed of prompts and of decoding.

# OPTIONS

*ro*, *rw*
	Allow no edits, or allow them if the model can be written (the default).

*overlay*=_file_
	Keep edits in _file_ and saved tensors in _file_.data, and write the model
	only on *apply*. Never copy _model.gguf_ onto the model, which it is read
	from: that destroys it.

*in_place*
	Allow edits to a file that is named after its digest, such as a blob in the
	Hugging Face or Ollama cache.

*no_history*
	Edit without keeping what *undo* and *revert* need.

*spare*=_bytes_
	The least room to reserve in the header whenever an edit moves the tensor
	data. The default is 1024.

*byteorder*=*host*|*file*|*little*|*big*
	The byte order of _tensors/_ and _model.gguf_.

*shard_size*=_size_
	Fill _export/shards/_ with shards of 500M, 4G and so on.

*imatrix*=_file_
	Weight _export/quantized/_ by this importance matrix.

*lora*=_file_[:_scale_]
	Add a LoRA adapter to every view and answer. It may be repeated.

*draft_model*=_model_
	Let a small model with the same vocabulary guess ahead. Answers stay the
	same, and come sooner if its guesses are good.

*salvage*
	Open a damaged model so that it can be repaired.

*direct_io*
	Cache the model's file in place of the tensors that are read from the
	mount. They cannot then be mapped shared, except to write.

*cache*=_dir_|*none*, *cache_size*=_size_
	Where what is fetched is kept, and the most that is. The default is 32G.

*retries*=_n_, *timeout*=_seconds_
	How often a failed request is repeated (6), and how long a server may be
	silent (10).

A mount also takes libfuse's options, such as *allow_other*.

The options for inference are also the files in _infer/options/_, and *--help*
describes each: *temperature*, *top_k*, *top_p*, *min_p*, *repeat_penalty*,
*repeat_last_n*, *presence_penalty*, *frequency_penalty*, *logit_bias*, *seed*,
*max_tokens*, *stop*, *system*, *schema*, *raw*, *ignore_eos*, *truncate*,
*context*, *threads*, *draft* and *isa*. Each may also be a member of a request.

*schema*=*json*|_schema_
	Answer only with JSON, or with JSON that fits this JSON schema.

*logit_bias*=_json_, *presence_penalty*=_x_, *frequency_penalty*=_x_
	As in OpenAI's API.

*truncate*
	Cut an input that is too long for an embedding model, and do not fail.

# SERVING

*ggufs serve*, and a mount with *listen*, answer _/v1/chat/completions_,
_/v1/completions_, _/v1/embeddings_, _/v1/models_ and _/health_. Beside a mount,
an edit or a change in _infer/options/_ shows in the next answer. No request can
name a file, or raise *threads* or *context*. There is no TLS.

*listen*=[_host_:]_port_
	The default is 127.0.0.1:8080, and port 0 picks a free one. A _host_ other
	than loopback needs *api_key_file*.

*api_key_file*=_file_
	The keys, one a line, of which a caller must send one as a bearer token.

*idle*=_seconds_
	How long a caller may keep the server waiting (30).

# THE TREE

_metadata/_, _metadata.json_
	The keys: a text file each, and all of them as one transaction.

_tensors/_, _npy/_
	Each tensor's bytes, and the same for numpy.load and numpy.save. The
	extended attributes *user.gguf.type* and *user.gguf.shape* can be set.

_model.gguf_, _export/_
	The whole model as one file; in either byte order, as shards, without
	tensors, as safetensors, and in _export/quantized/_ in llama-quantize's mixes.

_info/_
	Summary, tables of tensors and tokens, problems, changes and history.
	_map.svg_ draws the layers by type. _weights.tsv_ has each tensor's statistics
	and XXH64, and reads the weights as it is read.

_ctl_, _errors_
	Takes the commands of *ggufs ctl*; says why something failed.

_infer/_
	Write to the FIFO _prompt_ or _chat_, then read _response_.

_infer/requests/_, _infer/responses/_
	Save a request as _name_.json or a prompt as _name_.txt in the first, and read
	its answer under the same name in the second. Removing either cancels it and
	frees both.

# FILES

_$XDG_STATE_HOME/ggufs_
	The history of edits; by default _~/.local/state/ggufs_.

_$XDG_CACHE_HOME/ggufs/ranges_
	What was fetched; by default under _~/.cache_. It may be removed at any time.

# ENVIRONMENT

*HF_TOKEN*, *HF_HOME*, *HF_HUB_CACHE*, *HF_HUB_OFFLINE*, *HF_ENDPOINT*
	As for Hugging Face's own client, whose token file and cache are used too.

*OLLAMA_MODELS*
	Ollama's store.

*SSL_CERT_FILE*
	The authorities to trust.

# EXIT STATUS

0 for success, 1 for a failure or when *check* finds an error, 2 for a wrong
call.

# EXAMPLE

```
ggufs model.gguf mnt
vim mnt/metadata/tokenizer.chat_template
echo 'What is the capital of France?' > mnt/infer/prompt
cat mnt/infer/response
fusermount3 -u mnt
```

# SEE ALSO

*fusermount3*(1), *mount.fuse3*(8), and the pages in _docs/_ of the source,
which the Debian package puts in _/usr/share/doc/ggufs_.
