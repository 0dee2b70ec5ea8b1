using System;
using System.Threading;
using UnityEngine;

namespace World360
{
    /// <summary>Shows a world360 stream as the scene's sky while it is enabled.</summary>
    public sealed class World360Sky : MonoBehaviour
    {
        [Serializable]
        public sealed class FrameHeader
        {
            public int index;
            public double time;
        }

        public string host = "127.0.0.1";
        public int port = 5360;

        [Tooltip("Unity decodes each picture on the main thread, so a lower rate leaves more time for the game.")]
        [Range(1, 60)]
        public float maxPicturesPerSecond = 30;

        /// <summary>The picture on show, or null before the first.</summary>
        public FrameHeader Frame { get; private set; }

        World360Client client;
        Message newest;
        Texture2D panorama;
        Material sky, skyBefore;
        float nextPictureAt;
        string reported;

        void OnEnable()
        {
            panorama = new Texture2D(2, 1, TextureFormat.RGB24, false);
            panorama.wrapModeU = TextureWrapMode.Repeat;
            panorama.wrapModeV = TextureWrapMode.Clamp;
            sky = new Material(Resources.Load<Shader>("World360Sky")) { mainTexture = panorama };
            skyBefore = RenderSettings.skybox;
            client = new World360Client(host, port, new[] { "jpeg" }, message =>
            {
                if (message.Topic == "jpeg") Interlocked.Exchange(ref newest, message);
            });
        }

        void Update()
        {
            string problem = client.Problem;
            if (problem != null && problem != reported) Debug.Log("world360: " + host + ":" + port + ": " + problem);
            reported = problem;

            if (Time.unscaledTime < nextPictureAt) return;
            Message message = Interlocked.Exchange(ref newest, null);
            if (message == null || !panorama.LoadImage(message.Payload)) return;
            nextPictureAt = Math.Max(nextPictureAt + 1 / maxPicturesPerSecond, Time.unscaledTime);
            Frame = JsonUtility.FromJson<FrameHeader>(message.Header);
            RenderSettings.skybox = sky;
        }

        // Unity calls this on Stop and before it reloads scripts, so no thread or socket outlives Play.
        void OnDisable()
        {
            client.Dispose();
            newest = null;
            Frame = null;
            RenderSettings.skybox = skyBefore;
            Destroy(sky);
            Destroy(panorama);
        }
    }
}
